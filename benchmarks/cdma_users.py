"""The all-users CDMA detector against the number of users, and what knowing the codes is worth.

Run as `python benchmarks/cdma_users.py [users | loads | codes]`.
"""

import argparse
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from cells import Cell
from lerbf.detect.cdma.preambles import shortest_preamble

SEEDS = range(100, 106)


def cost(cell):
    """Seconds to train, seconds a symbol period after that, and the most bytes in use."""
    trained = cell.tag + 400 * cell.chips

    def run():
        detector, began = cell.detector(), time.process_time()
        detector.process(cell.samples[:trained], [cell.tag])
        middle = time.process_time()
        for chunk in np.array_split(cell.samples[trained:], 4):
            detector.process(chunk)
        return middle - began, (time.process_time() - middle) / (cell.length - 400)

    times = np.min([run() for _ in range(3)], 0)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return *times, peak


def error_rates(**settings):
    cells = (Cell(seed=seed, length=4000, **settings) for seed in SEEDS)
    return np.mean([(cell.error_rate(), cell.wiener_error_rate()) for cell in cells], 0)


def users():
    print("QPSK, three paths, users out of step, the weakest at 10 dB, 256 training symbols")
    print("chips users      SER   Wiener  train ms  us/symbol  ns/(KN+KK)  peak MB")
    for chips in (64, 256):
        for count in (1, 2, 4, 8, 16, 32, 64):
            settings = {"users": count, "chips": chips, "snr_db": 10, "out_of_step": True}
            ours, wiener = error_rates(**settings)
            training, symbol, peak = cost(Cell(length=4000, **settings))
            print(
                f"{chips:5} {count:5} {ours:8.1e} {wiener:8.1e} {training * 1e3:9.1f} "
                f"{symbol * 1e6:10.2f} {symbol * 1e9 / (count * (chips + count)):11.2f} "
                f"{peak / 1e6:8.1f}"
            )


def loads():
    print("Against the linear MMSE detector that knows the channel and sees three symbol periods")
    print("points users chips  dB      SER   Wiener  ratio")
    for name, count, chips, snr_db in [
        ("bpsk", 24, 16, 9), ("qpsk", 4, 4, 13), ("qpsk", 8, 8, 12), ("qpsk", 16, 16, 11),
        ("qpsk", 24, 31, 10), ("qpsk", 36, 31, 12), ("8psk", 14, 16, 17), ("16qam", 12, 16, 19),
        ("64qam", 10, 16, 26),
    ]:  # fmt: skip
        ours, wiener = error_rates(users=count, chips=chips, snr_db=snr_db, constellation=name)
        print(
            f"{name:6} {count:5} {chips:5} {snr_db:3}",
            f"{ours:8.1e} {wiener:8.1e} {ours / wiener:6.3f}",
        )


def codes():
    print("SER of the 256 symbols after the preamble. QPSK, out of step, the weakest at 9 dB")
    print("users chips training  without  with codes")
    for count, chips in ((8, 31), (24, 31), (32, 128)):
        for training in (20, 28, 48, 64, 96, 128, 256, 512):
            length = training + 264
            cells = [
                Cell(count, chips, 9, length=length, out_of_step=True, seed=s) for s in range(20)
            ]
            rates = [
                f"{np.mean([cell.error_rate(training, known) for cell in cells]):8.1e}"
                if training >= shortest_preamble(count, chips, known)
                else " refused"
                for known in (False, True)
            ]
            print(f"{count:5} {chips:5} {training:8}", *rates)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (users, loads, codes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables)
    chosen = parser.parse_args().table
    for name in [chosen] if chosen else tables:
        tables[name]()
