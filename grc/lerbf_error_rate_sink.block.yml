id: lerbf_error_rate_sink
label: QT GUI Error Rate Sink
category: '[LERBF]/Testbed'
flags: [python, need_qt_gui]

parameters:
- id: title
  label: Title
  dtype: string
  default: ''
  hide: part
- id: labels
  label: Labels
  dtype: raw
  default: '["BER"]'
- id: duration
  label: Duration (s)
  dtype: real
  default: '60'
  hide: part
- id: average
  label: Average (s)
  dtype: real
  default: '1'
  hide: part
- id: lowest
  label: Lowest Rate
  dtype: real
  default: '1e-7'
  hide: part
- id: gui_hint
  label: GUI Hint
  dtype: gui_hint
  hide: part

inputs:
- {domain: message, id: in, multiplicity: '${ len(labels) }'}

asserts:
- ${ not isinstance(labels, str) and 1 <= len(labels) <= 8 }
- ${ 5 <= duration <= 86400 }
- ${ average > 0 }
- ${ 1e-15 <= lowest <= 0.1 }

templates:
  imports: |-
    from gnuradio import lerbf
    from PyQt5 import Qt, sip
  make: |-
    lerbf.error_rate_sink(
        labels=${labels},
        title=${title},
        duration=${duration},
        average=${average},
        lowest=${lowest})
    self._${id}_win = sip.wrapinstance(self.${id}.qwidget(), Qt.QWidget)
    ${gui_hint() % ('self._%s_win' % id)}

documentation: |-
  Plots the bit error rates of up to 8 links over time. Connect the status port of one BER Sink to each input.

  Labels: a list with one name a line, which also sets the number of inputs.
  Average: each point is the rate over this long. With no errors in that time the line shows one over the bits counted, and with no bits at all it shows 0.5.

file_format: 1
