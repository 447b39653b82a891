"""HTTP: the guard at the door, the routes, and one file for each dialect."""
