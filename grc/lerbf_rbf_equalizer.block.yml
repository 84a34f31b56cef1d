id: lerbf_rbf_equalizer
label: LER RBF Equalizer
category: '[LERBF]/Receivers'
flags: [python]

parameters:
- id: type
  label: Type
  dtype: enum
  options: [complex, float]
  option_attributes:
    suffix: [cc, ff]
  hide: part
- id: constellation
  label: Constellation
  dtype: raw
  default: '[-1, 1]'
- id: training_sequence
  label: Training Sequence
  dtype: raw
  default: '[]'
- id: training_start_tag
  label: Training Start Tag
  dtype: string
  default: train
- id: sps
  label: Samples per Symbol
  dtype: int
  default: 1
- id: payload_length
  label: Payload Length
  dtype: raw
  default: None
  hide: ${ 'part' if payload_length is None else 'none' }
- id: soft_output
  label: Soft Output
  dtype: bool
  default: 'False'
  hide: part
- id: bits_per_symbol
  label: Bits per Symbol
  dtype: int
  default: 1
  hide: ${ 'part' if soft_output else 'all' }
- id: step
  label: LER Step
  category: Advanced
  dtype: raw
  default: None
  hide: part
- id: rho
  label: LER Rho
  category: Advanced
  dtype: raw
  default: None
  hide: part
- id: frozen
  label: Frozen
  category: Advanced
  dtype: bool
  default: 'False'
  hide: part
- id: status_interval
  label: Status Interval
  category: Advanced
  dtype: int
  default: 65536
  hide: part

inputs:
- {domain: stream, dtype: '${ type }'}
- {domain: message, id: command, optional: true}

outputs:
- {label: out, domain: stream, dtype: '${ type }'}
- label: llr
  domain: stream
  dtype: float
  vlen: ${ bits_per_symbol }
  hide: ${ not soft_output }
- {domain: message, id: status, optional: true}

asserts:
- ${ 1 <= sps <= 8 }
- ${ payload_length is None or payload_length >= 1 }
- ${ 1 <= bits_per_symbol <= 6 }
- ${ status_interval >= 32 }

templates:
  imports: from gnuradio import lerbf
  make: |-
    lerbf.rbf_equalizer_${type.suffix}(
        constellation=${constellation},
        training_sequence=${training_sequence},
        training_start_tag=${training_start_tag},
        sps=${sps},
        step=${step},
        rho=${rho},
        payload_length=${payload_length},
        soft_output=${soft_output},
        frozen=${frozen},
        status_interval=${status_interval})
  callbacks:
  - set_payload_length(${payload_length})
  - set_frozen(${frozen})

documentation: |-
  A radial basis function network with decision feedback, started from a fit to the preamble and refined by the least-error-rate rule. It takes out gain, DC, carrier offset and clock error, and needs no tuning.

  Constellation: a list of up to 64 points, a constellation object, or a name such as "qpsk".
  Training Sequence: the preamble's symbols. 128 pseudo-random ones do well. Empty means a blind start.
  Training Start Tag: its key. The tag may lie up to 12 symbols from the preamble's first. Every tag retrains.
  Payload Length: symbols after the preamble, after which zeros come out. None goes on until the next tag.
  Soft Output: adds a port of log-likelihood ratios, positive for a one, most significant bit first. Set Bits per Symbol to the constellation's.

  One item comes out for each symbol, 127 symbols late, with the training tag on the first training symbol.
  The command port takes the symbols reset, freeze and resume. The status port sends a dictionary at each training and every Status Interval symbols.

file_format: 1
