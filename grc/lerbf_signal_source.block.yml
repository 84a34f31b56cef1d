id: lerbf_signal_source
label: Test Signal Source
category: '[LERBF]/Testbed'
flags: [python]

parameters:
- id: signal
  label: Signal
  dtype: string
  default: ar4
  options: [ar4, nonlinear, henon]
  option_labels: [AR(4), Nonlinear, Henon map]
- id: seed
  label: Seed
  dtype: int
  default: '0'

inputs:
- {domain: message, id: command, optional: true}

outputs:
- {domain: stream, dtype: float}

asserts:
- ${ signal in ('ar4', 'nonlinear', 'henon') }

templates:
  imports: from gnuradio import lerbf
  make: lerbf.signal_source_f(signal=${signal}, seed=${seed})
  callbacks:
  - set_signal(${signal})

documentation: |-
  Three signals to try predictors on. The drive u is white Gaussian noise of variance 1.

  AR(4): y(k) = 1.79 y(k-1) - 1.85 y(k-2) + 1.27 y(k-3) - 0.41 y(k-4) + u(k)
  Nonlinear: y(k) = y(k-1) / (1 + y(k-1)^2) + u(k)^3
  Henon map: y(k) = 1 - 1.4 y(k-1)^2 + 0.3 y(k-2)

  The command port takes the pair (signal . name).

file_format: 1
