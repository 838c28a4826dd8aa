"""Devices say what can be done, and backends do it."""
