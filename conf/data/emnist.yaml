_target_: eralab.data.emnist
split: balanced # or byclass, bymerge, digits, letters, mnist
