# Our best defence at laptop size, which today is byzantine-robust.
extends: byzantine-robust
