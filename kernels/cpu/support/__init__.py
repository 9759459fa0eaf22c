"""The C libraries that all schedules share. Each is compiled when a schedule first needs it."""
