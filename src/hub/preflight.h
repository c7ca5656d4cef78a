/* Judges a GGUF model by its headers, so that one that keel cannot use costs no download. */
#pragma once

#include "hub/listing.h"

/* `first` is the model's file or its first shard, and the listing's wanted files are its shards. */
keel_status preflight_gguf(http_client *client, const hub_settings *settings,
                           const hub_listing *listing, const hub_file *first, keel_error *err);
