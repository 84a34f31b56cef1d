"""How much of a link's throughput is left with both Qt views open. Needs a display, or xvfb-run."""

import statistics
import time

from gnuradio import gr
from PyQt5 import Qt, sip

import lerbf

ROUNDS, SECONDS = 5, 2


def throughput(application, with_views):
    """Symbols a second through the paper's co-channel link, with no throttle."""
    graph, preamble, window = gr.top_block(), lerbf.random_preamble("bpsk", 256), Qt.QSplitter()
    source = lerbf.burst_source_f("bpsk", preamble)
    channel = lerbf.channel_ff("paper", 20, interferers=["paper_cochannel"])
    sizes = {"num_taps": 2, "delay": 1, "num_feedback": 0, "num_centers": 6}
    equalizer = lerbf.rbf_equalizer_ff("bpsk", preamble, "train", **sizes)
    errors = lerbf.ber_sink_f("bpsk")
    graph.connect(source, channel, equalizer, errors)
    graph.connect((source, 1), (errors, 1))
    if with_views:
        boundary, rates = lerbf.boundary_sink_f(), lerbf.error_rate_sink()
        graph.connect(channel, boundary)
        graph.msg_connect(equalizer, "status", boundary, "status")
        graph.msg_connect(errors, "status", rates, "in")
        for view in (boundary, rates):
            window.addWidget(sip.wrapinstance(view.qwidget(), Qt.QWidget))
        window.resize(1100, 500)
        window.show()

    def reading(after):
        Qt.QTimer.singleShot(int(1000 * after), application.quit)
        application.exec_()
        return errors.nitems_read(0), time.perf_counter()

    graph.start()
    (first, began), (last, ended) = reading(0.7), reading(SECONDS)
    graph.stop()
    graph.wait()
    window.hide()
    return (last - first) / (ended - began), window, graph


def main():
    application = Qt.QApplication([])
    # Windows and graphs are kept to the end, since each would delete the other's widgets.
    runs = [throughput(application, with_views) for with_views in (False, True) * ROUNDS]
    bare, viewed = (statistics.median(run[0] for run in runs[first::2]) for first in (0, 1))
    print(f"{bare / 1e6:.1f} MBd with no GUI, {viewed / 1e6:.1f} with it: {viewed / bare:.0%} left")


if __name__ == "__main__":
    main()
