"""The page at /inspect, in Chromium."""
