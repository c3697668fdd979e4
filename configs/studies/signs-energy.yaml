# FedSNN-NRFE's Fig. 11 and Table IV: energy by layer, after 100 rounds.
extends: traffic-signs
rounds: 100
seeds: [0, 1, 2]
