"""Models the computers around the RTL under cocotb. Each is a `Device`, to call from `bridge`."""
