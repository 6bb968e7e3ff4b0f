"""Schedules for the tensor cores of sm_90a."""
