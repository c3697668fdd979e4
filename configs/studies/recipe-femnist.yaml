# The preset femnist, over three seeds.
extends: femnist
seeds: [0, 1, 2]
