"""Failures that are no bug of ours: one line for the user, and an exit status."""


class Failed(Exception):
    exit_status = 1


class BadSettings(Failed):
    exit_status = 2
