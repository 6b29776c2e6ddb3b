_target_: stored_nets.Recomputed
