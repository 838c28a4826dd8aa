"""Describes a schedule, or a timed call, for people and programs: tables, JSON and traces."""
