// How long a cache line takes from one core to another. Linux only.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum { UNTIMED = 1000, TIMED = 10000 };

static _Alignas(128) atomic_long turn;

struct player {
  int cpu;
  long first_turn;
  double seconds;
};

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void *take_turns(void *argument) {
  struct player *player = argument;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(player->cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  double start = 0;
  for (long own = player->first_turn; own < UNTIMED + TIMED; own += 2) {
    while (turn != own) continue;
    if (own == UNTIMED) start = now();
    turn = own + 1;
  }
  player->seconds = now() - start;
  return NULL;
}

double latency_seconds(int one_cpu, int other_cpu) {
  struct player players[] = {{one_cpu, 0}, {other_cpu, 1}};
  pthread_t threads[2];
  turn = 0;
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, take_turns, &players[i]);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
  return players[0].seconds / TIMED;
}
