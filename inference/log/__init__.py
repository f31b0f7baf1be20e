"""`smarthome-log`: from a camera's recordings to the events of a day. See docs/log.md."""
