// The gradient of PPO's loss for small MLPs, as algorithms/ppo.py defines it. native_ppo.py checks the arguments.
// A task takes one block of rows forward and backward through one network, so its activations stay in the cache.

#include <math.h>
#include <omp.h>
#include <string.h>

#include "products.h"

#define LOG_SQRT_TAU 0.918938533f

enum Network { ACTOR, CRITIC };
enum Number { OLD_LOG_PROB, ADVANTAGE, VALUE_TARGET };
enum Term { POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL, CLIPFRAC, TERMS };

typedef struct { int64_t inputs, outputs, weight, bias; } Layer;  // the last two are offsets into `weights`
typedef struct {
    int64_t depth, is_tanh, choices, continuous, weight_count, block_rows, scratch_size;
    const Layer *layers;     // [2, depth]
    const int64_t *options;  // [choices]
    float *weights;          // they begin with `log_std`, if there are continuous actions
    int64_t steps, rows, threads;
    const float *obs, *action, *numbers;  // of the whole batch: [steps, inputs], [steps, choices + continuous], [3, steps]
    const int64_t *indices;               // [rows]: the minibatch
    float *scratch;                       // [threads, scratch_size]
    float *sums;                          // [blocks, weight_count + TERMS]: each block's share of the gradient and terms
    float clip_range, entropy_weight, value_weight;
} Minibatch;

static float number(const Minibatch *m, enum Number which, int64_t step) { return m->numbers[which * m->steps + step]; }
static Stack by_rows(float *data, int64_t stride) { return (Stack){data, 0, stride, 1}; }
static Stack transposed(Stack stack) { return (Stack){stack.data, 0, stack.column, stack.row}; }

static void product(int64_t rows, int64_t columns, int64_t depth, Stack left, Stack right, enum Finish finish, Stack extra, Stack result) {
    multiply_in_this_thread(&(Product){1, rows, columns, depth, finish, 1, left, right, extra, result});
}

// Turn the logits of one choice, `stride` apart, into log-probabilities. Return their entropy.
static float log_softmax(float *logits, int64_t options, int64_t stride) {
    float highest = logits[0], total = 0, weighted = 0;
    for (int64_t i = 1; i < options; i++) highest = logits[i * stride] > highest ? logits[i * stride] : highest;
    for (int64_t i = 0; i < options; i++) {
        float shifted = logits[i * stride] -= highest, weight = expf(shifted);
        total += weight;
        weighted += weight * shifted;
    }
    const float log_total = logf(total);
    for (int64_t i = 0; i < options; i++) logits[i * stride] -= log_total;
    return log_total - weighted / total;
}

// Replace the actor's outputs for one step, which are `stride` apart, with their gradient.
static void actor_loss(const Minibatch *m, int64_t step, float *outputs, int64_t stride, float *grad_log_std, float *terms) {
    const float *chosen = m->action + step * (m->choices + m->continuous), *taken = chosen + m->choices, *log_std = m->weights;
    const float share = 1.f / m->rows, grad_entropy = -m->entropy_weight * share;
    float log_prob = 0, entropy = 0, entropies[m->choices + 1], *at = outputs;
    for (int64_t choice = 0; choice < m->choices; choice++) {
        entropy += entropies[choice] = log_softmax(at, m->options[choice], stride);
        for (int64_t option = 0; option < m->options[choice]; option++, at += stride) log_prob += option == chosen[choice] ? *at : 0;
    }
    for (int64_t i = 0; i < m->continuous; i++, at += stride) {
        const float z_score = *at = (taken[i] - *at) * expf(-log_std[i]);
        log_prob -= z_score * z_score / 2 + log_std[i] + LOG_SQRT_TAU;
        entropy += log_std[i] + 0.5f + LOG_SQRT_TAU;
    }

    const float log_ratio = log_prob - number(m, OLD_LOG_PROB, step), advantage = number(m, ADVANTAGE, step), ratio = expf(log_ratio);
    const float clipped = ratio < 1 - m->clip_range ? 1 - m->clip_range : MIN(ratio, 1 + m->clip_range);
    const int is_limited = ratio * advantage > clipped * advantage;
    const float grad_log_prob = is_limited ? 0 : -ratio * advantage * share;
    terms[POLICY_LOSS] -= (is_limited ? clipped : ratio) * advantage * share;
    terms[ENTROPY] += entropy * share;
    terms[APPROX_KL] += (ratio - log_ratio - 1) * share;
    terms[CLIPFRAC] += (clipped != ratio) * share;

    at = outputs;
    for (int64_t choice = 0; choice < m->choices; choice++)
        for (int64_t option = 0; option < m->options[choice]; option++, at += stride) {
            const float probability = expf(*at);
            *at = grad_log_prob * ((option == chosen[choice]) - probability) - grad_entropy * probability * (*at + entropies[choice]);
        }
    for (int64_t i = 0; i < m->continuous; i++, at += stride) {
        grad_log_std[i] += grad_log_prob * (*at * *at - 1) + grad_entropy;
        *at *= grad_log_prob * expf(-log_std[i]);
    }
}

// Replace the critic's output for one step with its gradient.
static void critic_loss(const Minibatch *m, int64_t step, float *value, float *terms) {
    const float error = *value - number(m, VALUE_TARGET, step);
    terms[VALUE_LOSS] += error * error / m->rows;
    *value = 2 * m->value_weight * error / m->rows;
}

// A thread's scratch memory has a slot for each layer's input, then one for the outputs, and two for gradients.
static float *slot(const Minibatch *m, int64_t index) {
    return m->scratch + omp_get_thread_num() * m->scratch_size + index * (m->scratch_size / (m->depth + 3));
}

// Return the outputs as [outputs, rows], because a product with few columns wastes most of each register.
static Stack forward(const Minibatch *m, const Layer *layers, const int64_t *steps, int64_t rows) {
    float *obs = slot(m, 0);
    for (int64_t row = 0; row < rows; row++)
        memcpy(obs + row * layers->inputs, m->obs + steps[row] * layers->inputs, layers->inputs * sizeof(float));
    for (int64_t i = 0; i < m->depth - 1; i++) {
        const Layer layer = layers[i];
        Stack weight = by_rows(m->weights + layer.weight, layer.inputs), bias = by_rows(m->weights + layer.bias, 0);
        Stack input = by_rows(slot(m, i), layer.inputs), output = by_rows(slot(m, i + 1), layer.outputs);
        product(rows, layer.outputs, layer.inputs, input, transposed(weight), m->is_tanh ? TANH : RELU, bias, output);
    }
    const Layer last = layers[m->depth - 1];
    Stack features = by_rows(slot(m, m->depth - 1), last.inputs), outputs = by_rows(slot(m, m->depth), rows);
    product(last.outputs, rows, last.inputs, by_rows(m->weights + last.weight, last.inputs), transposed(features), NOTHING, outputs, outputs);
    for (int64_t i = 0; i < last.outputs; i++)
        for (int64_t row = 0; row < rows; row++) outputs.data[i * rows + row] += m->weights[last.bias + i];
    return outputs;
}

// Given the outputs' gradient [rows, outputs], write that of each layer's weight and bias into `gradient`.
static void backward(const Minibatch *m, const Layer *layers, int64_t rows, Stack grad, float *gradient) {
    for (int64_t i = m->depth - 1; i >= 0; i--) {
        const Layer layer = layers[i];
        Stack input = by_rows(slot(m, i), layer.inputs), grad_weight = by_rows(gradient + layer.weight, layer.inputs);
        Stack spare = by_rows(slot(m, m->depth + 1 + i % 2), layer.inputs);  // the gradient slot that `grad` is not in
        Stack ones = {&(float){1}, 0, 0, 0}, grad_bias = by_rows(gradient + layer.bias, 0);
        product(1, layer.outputs, rows, ones, grad, NOTHING, grad_bias, grad_bias);
        if (layer.inputs < MIN(layer.outputs, rows)) {  // few columns again. The transpose then fits in a slot
            Stack thin = by_rows(spare.data, layer.outputs);
            product(layer.inputs, layer.outputs, rows, transposed(input), grad, NOTHING, thin, thin);
            for (int64_t j = 0; j < layer.outputs; j++)
                for (int64_t k = 0; k < layer.inputs; k++) grad_weight.data[j * layer.inputs + k] = thin.data[k * layer.outputs + j];
        } else {
            product(layer.outputs, layer.inputs, rows, transposed(grad), input, NOTHING, grad_weight, grad_weight);
        }
        if (i == 0) break;
        product(rows, layer.inputs, layer.outputs, grad, by_rows(m->weights + layer.weight, layer.inputs), m->is_tanh ? THROUGH_TANH : THROUGH_RELU, input, spare);
        grad = spare;
    }
}

static void run_block(const Minibatch *m, enum Network network, int64_t block) {
    const Layer *layers = m->layers + network * m->depth;
    const int64_t *steps = m->indices + block * m->block_rows, rows = MIN(m->block_rows, m->rows - block * m->block_rows);
    float *gradient = m->sums + block * (m->weight_count + TERMS), terms[TERMS] = {0};
    const Stack outputs = forward(m, layers, steps, rows);
    for (int64_t row = 0; row < rows; row++)
        if (network == ACTOR) actor_loss(m, steps[row], outputs.data + row, rows, gradient, terms);
        else critic_loss(m, steps[row], outputs.data + row, terms);
    for (enum Term term = 0; term < TERMS; term++)
        if ((term == VALUE_LOSS) == (network == CRITIC)) gradient[m->weight_count + term] = terms[term];
    backward(m, layers, rows, transposed(outputs), gradient);
}

// `sums` must begin as zeros. Return whether the indices were valid.
int ppo_gradient(const Minibatch *m) {
    for (int64_t row = 0; row < m->rows; row++)
        if (m->indices[row] < 0 || m->indices[row] >= m->steps) return 0;
    const int64_t blocks = (m->rows + m->block_rows - 1) / m->block_rows;
#pragma omp parallel for collapse(2) schedule(dynamic) num_threads(m->threads)
    for (int network = ACTOR; network <= CRITIC; network++)
        for (int64_t block = 0; block < blocks; block++) run_block(m, network, block);
    return 1;
}
