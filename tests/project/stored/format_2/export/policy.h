/* A whole control step, written by realgap. It is C99, and needs no library and no heap. */
#ifndef REALGAP_POLICY_H
#define REALGAP_POLICY_H

#define POLICY_PERIOD 0.02f /* s between calls */
#define POLICY_MEMORY_SIZE 8
#define POLICY_READINGS 1
#define POLICY_GOALS 0
#define POLICY_COMMANDS 1

#ifdef __cplusplus
extern "C" {
#endif

/* From raw readings in SI units to limited commands. `memory` holds zeros at the start of an
 * episode, and is updated in place. `goal` may be NULL where there are no goals. There is no other
 * state, so several robots or threads may call this at once. It is no safety guard. */
void policy_step(const float *readings, const float *goal, float *memory, float *command);

/* Replays stored steps, the last of them with every reading NaN. Returns 0 if all come out right,
 * or else the number of the first that does not. -DPOLICY_NO_SELF_TEST leaves it out. */
int policy_self_test(void);

#ifdef __cplusplus
}
#endif

/* Where each reading is in its array. */
enum {
    POLICY_READING_PIVOT_POSITION
};
#define POLICY_NAMES_OF_READINGS { \
    "pivot.position", \
}

/* Where each command is in its array. */
enum {
    POLICY_COMMAND_PIVOT_COMMAND /* torque, -3 to 3 N m */
};
#define POLICY_NAMES_OF_COMMANDS { \
    "pivot.command", \
}

#endif
