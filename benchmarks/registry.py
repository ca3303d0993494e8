"""A table of programs to time, which a decorator fills."""


class Programs(dict):
    """By name, each function and the one that makes its arguments from a `scale`."""

    def add(self, make_arguments, name=None):
        def register(function):
            self[name or function.__name__] = function, make_arguments
            return function

        return register
