"""Every refusal is an `Error` that names the cause and what to change."""


class Error(Exception):
    """The base of everything that rrfunc refuses."""


class CommandError(Error):
    """The computation is ill-formed: its types, ranks or operations do not fit together."""


class ScheduleError(Error):
    """The schedule cannot be honoured for this computation on this target."""


class TargetError(Error):
    """The target is unknown, or lacks something that the kernel needs."""


class UnsupportedError(ScheduleError, TargetError):
    """The schedule asks for an instruction or a load path that the target does not have."""


class GraphError(Error):
    """A graph breaks an invariant, or a pipeline is in an impossible order."""


class ArgumentError(Error):
    """A value given to a function or kernel is not one that it accepts."""


class FormatError(Error):
    """A file is damaged, or is not in the format that was expected."""


class LimitError(Error):
    """The input is past a stated limit."""


class DeviceError(Error):
    """A device is missing, or its driver refused a request."""


class EmulatorError(Error):
    """The emulator met something that it does not know, or found a fault in the code."""


class InterpreterError(Error):
    """A graph did what no kernel may, such as race, stray outside a tensor or use what nothing wrote."""
