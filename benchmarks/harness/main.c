/* For each sample in the file "samples", writes its scores and its class to the file "answers". */
#include <stdio.h>

#include "model.h"

static uint8_t sample[MODEL_INPUT_BYTES];
static int32_t answer[MODEL_CLASSES + 1];

int main(void)
{
    FILE *samples = fopen("samples", "rb"), *answers = fopen("answers", "wb");
    if (!samples || !answers)
        return 1;
    while (fread(sample, sizeof sample, 1, samples)) {
        for (int step = 0; step < MODEL_STEPS; step++)
            model_step(sample, step, answer);
        answer[MODEL_CLASSES] = model_classify(sample);
        fwrite(answer, sizeof answer, 1, answers);
    }
    return fclose(samples) | fclose(answers);
}
