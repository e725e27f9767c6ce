import time


def timed(work, clock=time.perf_counter):
    """What `work` returns, and the seconds that it took."""
    start = clock()
    result = work()
    return result, clock() - start


def line(what, figure, beside=""):
    print(f"  {what:<46} {figure:>14}  {beside}".rstrip(), flush=True)
