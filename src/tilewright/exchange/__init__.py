"""Timing a phase's transfers so that they obey the fabric's rules, and end early."""

from tilewright.exchange.schedule import Scheduler, lower_bound, schedule

__all__ = ["Scheduler", "lower_bound", "schedule"]
