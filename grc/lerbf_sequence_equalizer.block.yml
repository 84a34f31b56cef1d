id: lerbf_sequence_equalizer
label: Sequence Equalizer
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
  dtype: real
  default: 1
- id: acquire
  label: Find Bursts
  dtype: bool
  default: 'False'
- id: carrier
  label: Carrier (cycles/symbol)
  dtype: real
  default: 0
  hide: ${ 'none' if carrier else 'part' }
- id: max_carrier_offset
  label: Max. Carrier Offset (cycles/symbol)
  dtype: real
  default: 0.25
  hide: part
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
- ${ sps == 1 or 1.5 <= sps <= 4096 }
- ${ abs(carrier) <= sps / 2 }
- ${ 0 <= max_carrier_offset <= 16 }
- ${ payload_length is None or payload_length >= 1 }
- ${ 1 <= bits_per_symbol <= 6 }
- ${ status_interval >= 32 }

templates:
  imports: from gnuradio import lerbf
  make: |-
    lerbf.sequence_equalizer_${type.suffix}(
        constellation=${constellation},
        training_sequence=${training_sequence},
        training_start_tag=${training_start_tag},
        sps=${sps},
        carrier=${carrier},
        max_carrier_offset=${max_carrier_offset},
        acquire=${acquire},
        payload_length=${payload_length},
        soft_output=${soft_output},
        frozen=${frozen},
        status_interval=${status_interval})
  callbacks:
  - set_payload_length(${payload_length})
  - set_frozen(${frozen})

documentation: |-
  Fits the channel to the preamble and searches whole sequences. It takes out gain, DC, carrier offset and clock error, and needs no tuning. Pick this one unless there is a co-channel interferer.

  Constellation: a list of up to 64 points, a constellation object, or a name such as "qpsk".
  Training Sequence: the preamble's symbols. 128 pseudo-random ones do well. Empty means a blind start.
  Training Start Tag: its key. The tag may lie up to 12 symbols from the preamble's first. Every tag retrains.
  Samples per Symbol: 1, or any number from 1.5 to 4096.
  Carrier, Max. Carrier Offset: where the signal lies, give or take how much. Both are in Hz over the symbol rate.
  Find Bursts: it searches for the preambles itself, and puts their symbols out too. Otherwise it waits for tags.
  Payload Length: symbols after the preamble, after which zeros come out. None goes on until the signal ends.
  Soft Output: adds a port of log-likelihood ratios, positive for a one, most significant bit first. Set Bits per Symbol to the constellation's.

  One item comes out for each symbol, with the training tag on the first training symbol. The tag "discontinuity" marks where symbols may have turned or shifted.
  The command port takes the symbols reset, freeze and resume. The status port sends a dictionary at each training, when the lock changes, and every Status Interval symbols.

file_format: 1
