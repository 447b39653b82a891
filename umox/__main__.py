from umox.cli import main

main()
