"""Verified modules on their devices: which grid they run on, which program each device has, and who waits for whom."""
