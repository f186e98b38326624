from helpers import python


def test_threads_that_hush_at_once_give_stderr_back():
    code = """
import os
from zoo import process
process.configure()
first, second = process.hushed(), process.hushed()
first.__enter__(), second.__enter__()
first.__exit__(None, None, None)
os.write(2, b"hidden")
second.__exit__(None, None, None)
os.write(2, b"shown")
"""
    assert python(code).stderr == "shown"
