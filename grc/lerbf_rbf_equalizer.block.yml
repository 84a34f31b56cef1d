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
- id: num_taps
  label: Num. Taps
  category: Advanced
  dtype: raw
  default: None
  hide: ${ 'part' if num_taps is None else 'none' }
- id: num_feedback
  label: Num. Feedback
  category: Advanced
  dtype: raw
  default: None
  hide: ${ 'part' if num_feedback is None else 'none' }
- id: delay
  label: Decision Delay
  category: Advanced
  dtype: raw
  default: None
  hide: ${ 'part' if delay is None else 'none' }
- id: num_centers
  label: Num. Centers
  category: Advanced
  dtype: raw
  default: None
  hide: ${ 'part' if num_centers is None else 'none' }
- id: start
  label: Start
  category: Advanced
  dtype: enum
  options: [fitted, paper]
  option_labels: [Fitted to the preamble, On the first samples]
  hide: part
- id: rule
  label: Rule
  category: Advanced
  dtype: enum
  options: [ler, lms]
  option_labels: [LER, LMS]
  hide: part
- id: step
  label: Step
  category: Advanced
  dtype: raw
  default: None
  hide: part
- id: decay
  label: Step Decay
  category: Advanced
  dtype: raw
  default: None
  hide: ${ 'part' if decay is None else 'none' }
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
- ${ sps == 1 or 1.5 <= sps <= 4096 }
- ${ abs(carrier) <= sps / 2 }
- ${ 0 <= max_carrier_offset <= 16 }
- ${ payload_length is None or payload_length >= 1 }
- ${ 1 <= bits_per_symbol <= 6 }
- ${ num_taps is None or 1 <= num_taps <= 32 * max(sps, 2) }
- ${ num_feedback is None or 0 <= num_feedback <= 32 }
- ${ delay is None or 0 <= delay <= 48 }
- ${ num_centers is None or 2 <= num_centers <= 1024 }
- ${ step is None or 0 <= step <= 10 }
- ${ decay is None or 0 <= decay <= 1 }
- ${ rho is None or 0.001 <= rho <= 1000 }
- ${ status_interval >= 32 }

templates:
  imports: from gnuradio import lerbf
  make: |-
    lerbf.rbf_equalizer_${type.suffix}(
        constellation=${constellation},
        training_sequence=${training_sequence},
        training_start_tag=${training_start_tag},
        sps=${sps},
        carrier=${carrier},
        max_carrier_offset=${max_carrier_offset},
        acquire=${acquire},
        num_taps=${num_taps},
        num_feedback=${num_feedback},
        delay=${delay},
        num_centers=${num_centers},
        start="${start}",
        rule="${rule}",
        step=${step},
        decay=${decay},
        rho=${rho},
        payload_length=${payload_length},
        soft_output=${soft_output},
        frozen=${frozen},
        status_interval=${status_interval})
  callbacks:
  - set_payload_length(${payload_length})
  - set_step(${step})
  - set_decay(${decay})
  - set_rho(${rho})
  - set_frozen(${frozen})

documentation: |-
  A recurrent radial basis function network, started from a fit to the preamble and refined by the least-error-rate rule. It takes out gain, DC, carrier offset and clock error, and needs no tuning.

  Constellation: a list of up to 64 points, a constellation object, or a name such as "qpsk".
  Training Sequence: the preamble's symbols. 128 pseudo-random ones do well. Empty means a blind start.
  Training Start Tag: its key. The tag may lie up to 12 symbols from the preamble's first. Every tag retrains.
  Samples per Symbol: 1, or any number from 1.5 to 4096.
  Carrier, Max. Carrier Offset: where the signal lies, give or take how much. Both are in Hz over the symbol rate.
  Find Bursts: it searches for the preambles itself, and puts their symbols out too. Otherwise it waits for tags.
  Payload Length: symbols after the preamble, after which zeros come out. None goes on until the signal ends.
  Soft Output: adds a port of log-likelihood ratios, positive for a one, most significant bit first. Set Bits per Symbol to the constellation's.

  Under Advanced, None means that it is worked out from the preamble. By default the centers are tied to a model of the channel. A co-channel interferer, or setting any size, the start or the rule, selects the free network of Chen, Mulgrew and Hanzo.
  Num. Taps: the window, in input samples. Num. Feedback: past decisions whose echoes are taken out of it.
  Decision Delay: symbols from the tag to the window's end. With it, the tag must be just where the first symbol begins to arrive.
  Num. Centers: the most that the network may have, at least one for each point.
  Step, Step Decay, LER Rho: symbol k has a step of Step / k^Decay, and Rho is the width of the rule's kernel.

  One item comes out for each symbol, with the training tag on the first training symbol. The tag "discontinuity" marks where symbols may have turned or shifted.
  The command port takes the symbols reset, freeze and resume. The status port sends a dictionary at each training, when the lock changes, and every Status Interval symbols.

file_format: 1
