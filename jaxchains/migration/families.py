"""The state of `extinction`."""


def of_extinction(journal, verb): ...
