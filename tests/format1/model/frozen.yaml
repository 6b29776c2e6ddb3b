_target_: stored_nets.frozen
