/* Holds the devices and the weights of `keel serve --music`, in account with the text models. */
#pragma once

#include "cli/load.h"
#include "cli/music_sets.h"
#include "cli/served.h"
#include "server/music/studio.h"

/* Start from {0}, and close it once the server has stopped. */
typedef struct {
    const cli_options *options;
    model_loader *text_models;
    path_text takes;
    music_sets sets;
    strbuf downloaded;   /* the set's folder */
    loaded_model loaded; /* for its devices */
    music_shelf *shelf;
    uint64_t promised;
    size_t changes_seen; /* the loader's count, when the devices were opened */
} music_loader;

bool serves_music(const cli_options *options);

/* Without music it leaves `offer` alone. */
keel_status offer_music(music_loader *m, model_loader *text_models, const cli_options *options,
                        studio_options *offer, keel_error *err);
void music_loader_close(music_loader *m);
