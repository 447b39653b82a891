"""What a lane is asked, what it answers, and the engines that can fill one."""
