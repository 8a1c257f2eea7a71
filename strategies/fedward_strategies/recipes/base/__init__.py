"""The options, plan and site code that every recipe extends."""
