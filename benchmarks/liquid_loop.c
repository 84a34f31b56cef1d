// liquid-dsp's LMS equalizer in a bare loop: one output and one update every `sps` samples.
#include <complex.h>
#include <liquid/liquid.h>

#define LOOP(kind, T)                                                                   \
    void loop_##kind(unsigned taps, unsigned sps, long count, T* in, T* wanted, T* out) \
    {                                                                                   \
        eqlms_##kind filter = eqlms_##kind##_create(0, taps);                           \
        eqlms_##kind##_set_bw(filter, 0.01f);                                           \
        for (long k = 0; k < count; k++) {                                              \
            for (unsigned j = 0; j < sps; j++) eqlms_##kind##_push(filter, *in++);      \
            eqlms_##kind##_execute(filter, out + k);                                    \
            eqlms_##kind##_step(filter, wanted[k], out[k]);                             \
        }                                                                               \
        eqlms_##kind##_destroy(filter);                                                 \
    }

LOOP(rrrf, float)
LOOP(cccf, float complex)
