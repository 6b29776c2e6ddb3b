_target_: my_ideas.SmallNet
width: 32
