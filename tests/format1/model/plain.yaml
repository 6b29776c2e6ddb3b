_target_: stored_nets.plain
