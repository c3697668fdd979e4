# As signs-scan, with three backdoors that are made to get past `fedsys scan`.
extends: traffic-signs-best
rounds: 30
seeds: [3]
data.validation: 0.1
eval.every: 30
variants:
  # A tenth is about one of the encoder's seven levels, once a picture is stretched.
  Faint: {attack: {name: backdoor, target: 32, size: 1, opacity: 0.1}}
  # A common class, so that the attackers hold some of it.
  One source: {attack: {name: backdoor, target: 32, source: 38, size: 0.35, scale: 2}}
  # Half of this patch is about as large as the change that a clean class needs.
  Against the scan: {attack: {name: backdoor, target: 32, size: 0.45, share: 0.25, decoys: 0.5}}
