"""What every contestant runs: five stages that each pass on 1 kB, changed so that no two are alike."""

STAGES = ("s1", "s2", "s3", "s4", "s5")


def text_for(number):
    return f"{number:08}".ljust(1000, "x")


def step(text):
    return text[-1] + text[:-1]


def expected(text):
    return text[-5:] + text[:-5]
