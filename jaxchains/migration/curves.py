"""The state of `tv_curve`."""


def of_tv_curve(journal, verb): ...
