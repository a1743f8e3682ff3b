"""What tools/dev.py and the tests need to install, boot and drive a real ComfyUI."""
