/* Thompson sampling on the built-in queue, by enumeration, with nothing but the loop.
   It reads the size of the grid and then, for each arrival rate, the rate and its optimal action in each state.
   It prints its steps a second, and the share of the steps that ended an epoch. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

enum { STATES = 51, MOST = 128, STEPS = 100000, SEEDS = 100 };
static double log_probs[STATES][2][3][MOST], truth[STATES][2][3];
static int policy[MOST][STATES];
static uint64_t counter;

static double uniform(void) { /* SplitMix64 */
    uint64_t bits = counter += 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return ((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* The chances that the queue shrinks, stays and grows. */
static void moves(double rate, int state, int action, double *row) {
    double served = state == 0 ? 0 : action ? 0.8 : 0.3;
    row[0] = served * (1 - rate);
    row[2] = state == STATES - 1 ? 0 : (1 - served) * rate;
    row[1] = 1 - row[0] - row[2];
}

static int draw(const double *log_weights, int size) {
    double top = -INFINITY, total = 0, running[MOST];
    for (int m = 0; m < size; m++) top = log_weights[m] > top ? log_weights[m] : top;
    for (int m = 0; m < size; m++) running[m] = total += exp(fmax(log_weights[m] - top, -700));
    double reached = uniform() * total;
    int member = 0;
    while (member < size - 1 && running[member] <= reached) member++;
    return member;
}

int main(void) {
    int size;
    if (scanf("%d", &size) != 1 || size > MOST) return 1;
    for (int m = 0; m < size; m++) {
        double rate, row[3];
        if (scanf("%lf", &rate) != 1) return 1;
        for (int state = 0; state < STATES; state++) {
            if (scanf("%d", &policy[m][state]) != 1) return 1;
            for (int action = 0; action < 2; action++) {
                moves(0.4, state, action, truth[state][action]);
                moves(rate, state, action, row);
                for (int k = 0; k < 3; k++) log_probs[state][action][k][m] = log(fmax(row[k], 1e-300));
            }
        }
    }
    long epochs = 0;
    clock_t began = clock();
    for (int seed = 0; seed < SEEDS; seed++) {
        double log_weights[MOST] = {0};
        int state = 0, member = 0, length = 0, longest = 0;
        for (int step = 0; step < STEPS; step++, length++) {
            if (state == 0 || (length >= 20 && length >= 2 * longest)) { /* the rule "guarded" */
                member = draw(log_weights, size);
                longest = length > longest ? length : longest;
                length = 0;
                epochs++;
            }
            int action = policy[member][state];
            double number = uniform(), *row = truth[state][action];
            int move = (number >= row[0]) + (number >= row[0] + row[1]);
            for (int m = 0; m < size; m++) log_weights[m] += log_probs[state][action][move][m];
            state += move - 1;
        }
    }
    double steps = (double)STEPS * SEEDS;
    printf("%g %g\n", steps * CLOCKS_PER_SEC / (clock() - began), epochs / steps);
}
