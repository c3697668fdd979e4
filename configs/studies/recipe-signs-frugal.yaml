# traffic-signs-frugal over three seeds.
extends: traffic-signs-frugal
seeds: [0, 1, 2]
