id: lerbf_preamble_detector
label: Preamble Detector
category: '[LERBF]/Receivers'
flags: [python]

parameters:
- id: type
  label: Type
  dtype: enum
  options: [complex, float]
  option_labels: [Complex, Float]
  option_attributes:
    suffix: [cc, ff]
  hide: part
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
  default: '1'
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
- id: false_alarm_rate
  label: False Alarms per Sample
  dtype: real
  default: '1e-8'
- id: spreading_factor
  label: Spreading Factor
  category: Advanced
  dtype: int
  default: '1'
  hide: part

inputs:
- domain: stream
  dtype: ${ type }

outputs:
- domain: stream
  dtype: ${ type }

asserts:
- ${ 16 <= len(training_sequence) <= 65536 }
- ${ len(training_start_tag) > 0 }
- ${ spreading_factor >= 1 }
- ${ sps == 1 or 1.5 <= sps <= 4096 }
- ${ abs(carrier) <= sps / 2 }
- ${ 0 <= max_carrier_offset <= 16 }
- ${ 0 < false_alarm_rate <= 0.01 }

templates:
  imports: from gnuradio import lerbf
  make: |-
    lerbf.preamble_detector_${type.suffix}(
        training_sequence=${training_sequence},
        training_start_tag=${training_start_tag},
        sps=${sps},
        carrier=${carrier},
        max_carrier_offset=${max_carrier_offset},
        false_alarm_rate=${false_alarm_rate},
        spreading_factor=${spreading_factor})
  callbacks:
  - set_false_alarm_rate(${false_alarm_rate})

documentation: |-
  Tags the start of each burst's preamble, for the LERBF receivers to train on. It needs no AGC, DC
  blocker or synchronizer ahead of it, and works under multipath. An equalizer with Find Bursts
  does the same search itself.

  Training Sequence: the preamble's symbols, not its samples. Use 32 or more, pseudo-random.
  Samples per Symbol: 1, or any number from 1.5 to 4096.
  Carrier, Max. Carrier Offset: where the signal lies, give or take how much. Both are in Hz over the symbol rate.
  False Alarms per Sample: the most that noise or data may cause. Raise it to find weaker bursts.
  Spreading Factor: for CDMA, where the Training Sequence is the preamble's chips.

  The stream comes out unchanged but late, by the preamble and about 70 symbols more.

file_format: 1
