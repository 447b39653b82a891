"""Which lane a request goes to, and why. Pure: no I/O, and no clock."""
