id: lerbf_noise_source
label: Noise Source (True Tails)
category: '[LERBF]/Testbed'
flags: [python]

parameters:
- id: type
  label: Type
  dtype: enum
  options: [complex, float]
  option_labels: [Complex, Float]
  option_attributes:
    suffix: [c, f]
  hide: part
- id: variance
  label: Variance
  dtype: real
  default: '1.0'
- id: seed
  label: Seed
  dtype: int
  default: '0'
- id: impulse_probability
  label: Impulse Probability
  dtype: real
  default: '0'
  hide: ${ 'none' if impulse_probability else 'part' }
- id: impulse_db
  label: Impulse Power (dB)
  dtype: real
  default: '20'
  hide: ${ 'none' if impulse_probability else 'all' }

inputs:
- {domain: message, id: command, optional: true}

outputs:
- {domain: stream, dtype: '${ type }'}

asserts:
- ${ variance >= 0 }
- ${ 0 <= impulse_probability <= 0.5 }
- ${ 0 <= impulse_db <= 100 }

templates:
  imports: from gnuradio import lerbf
  make: |-
    lerbf.noise_source_${type.suffix}(
        variance=${variance},
        seed=${seed},
        impulse_probability=${impulse_probability},
        impulse_db=${impulse_db})
  callbacks:
  - set_variance(${variance})
  - set_impulses(${impulse_probability}, ${impulse_db})

documentation: |-
  White Gaussian noise whose tails are true to 7.5 deviations, so that low error rates come out right.

  Variance: the mean of |x|^2, impulses included. It is a power, not an amplitude.
  Seed: any integer. The same seed gives the same noise, so give each source its own.
  Impulse Probability: the share of samples that are Gaussian with Impulse Power more than the rest.

  The command port takes the pair (variance . value).

file_format: 1
