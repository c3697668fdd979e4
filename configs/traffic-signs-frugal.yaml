# traffic-signs-best with layers that keep spikes as spikes, and a penalty on firing, to save energy.
extends: traffic-signs-best
model:
  pool: max
  norm: tdbn
train:
  tet: true
  firing_penalty: 0.5
