/* Takes a network's weights to their devices, for the engine and the runner alike. */
#pragma once

#include "nn/network.h"
#include "plan/executable.h"

/* `weights` was made for the network's graph, and is reserved. */
keel_status network_load_weights(network *net, weight_set *weights, progress_handler progress,
                                 keel_error *err);

/* Frees the computed weights that a device read in place. Call it once `weights` is freed. */
void network_forget_computed(network *net);
