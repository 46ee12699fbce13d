// The layers that hls4ml lacks. Template numbers are the channels of the sources.
// A kernel is called for each position of a window or an image.
// Arithmetic on fixed-point types is exact: only the assignment to a result rounds or saturates.
#ifndef DEMUR_KERNELS_H_
#define DEMUR_KERNELS_H_

// AMD's tools unroll every loop of a pipelined function by themselves.
#if defined(__INTELFPGA_COMPILER__)
#define DEMUR_UNROLL _Pragma("unroll")
#elif defined(AC_VERSION) && defined(__SYNTHESIS__)
#define DEMUR_UNROLL _Pragma("hls_unroll")
#else
#define DEMUR_UNROLL
#endif

namespace demur {

template <int N, class value_T, class result_T>
void copy(const value_T values[N], result_T result[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        result[i] = values[i];
    }
}

template <int N, int M, class left_T, class right_T, class result_T>
void join(const left_T left[N], const right_T right[M], result_T result[N + M]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        result[i] = left[i];
    }
    DEMUR_UNROLL
    for (int i = 0; i < M; i++) {
        result[N + i] = right[i];
    }
}

// Adds channels of zeros, up to M, so that the reuse factor divides the next layer.
template <int N, int M, class value_T, class result_T>
void pad(const value_T values[N], result_T result[M]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < M; i++) {
        result[i] = i < N ? result_T(values[i]) : result_T(0);
    }
}

// In a dataflow design, each value may have only one reader.
template <int N, class value_T, class first_T, class second_T>
void branch(const value_T values[N], first_T first[N], second_T second[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        first[i] = values[i];
        second[i] = values[i];
    }
}

template <int N, class value_T, class low_T, class scale_T, class entry_T, class result_T>
void lookup(const value_T values[N], const low_T low[1], const scale_T scale[1],
            const entry_T *table, result_T result[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        result[i] = table[((values[i] - low[0]) * scale[0]).to_int()];
    }
}

template <class T> T rounded(const T value, const T low, const T high, const T half, const T mask) {
    #pragma HLS INLINE
    if (value < low) return low;
    if (value > high) return high;
    return (value + half) & mask;
}

// Saturates each value at its own limits, and rounds it to its own step, with ties upwards.
// The constants' type holds any value exactly.
template <int N, class value_T, class constant_T, class result_T>
void round(const value_T values[N], const constant_T low[N], const constant_T high[N],
           const constant_T half[N], const constant_T mask[N], result_T result[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        result[i] = rounded<constant_T>(values[i], low[i], high[i], half[i], mask[i]);
    }
}

template <int N, class value_T, class low_T, class high_T, class result_T>
void outside(const value_T values[N], const low_T low[N], const high_T high[N], result_T result[1]) {
    #pragma HLS PIPELINE
    bool any = false;
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        any |= values[i] < low[i] || values[i] > high[i];
    }
    result[0] = any;
}

template <int N, int, class left_T, class right_T, class result_T>
void add(const left_T left[N], const right_T right[N], result_T result[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        result[i] = left[i] + right[i];
    }
}

// These three read P positions of N channels, and give M channels.
template <int P, int N, int M, class value_T, class result_T>
void reshape(const value_T values[P * N], result_T result[P * N]) {
    copy<P * N>(values, result);
}

template <int P, int N, int M, class value_T, class result_T>
void global_max(const value_T values[P * N], result_T result[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < P * N; i++) {
        if (i < N || values[i] > result[i % N]) result[i % N] = values[i];
    }
}

template <int P, int N, int M, class value_T, class factor_T, class result_T>
void global_sum(const value_T values[P * N], const factor_T factor[1], result_T result[N]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < P * N; i++) {
        if (i < N) result[i] = 0;
        result[i % N] += values[i] * factor[0];
    }
}

// The two largest of N values and the first index of the largest, by a balanced tree.
template <class T> struct ranking {
    T first, second;
    int index;
};

template <int START, int N, class T> struct tournament {
    static ranking<T> of(const T *values) {
        #pragma HLS INLINE
        const ranking<T> left = tournament<START, N / 2, T>::of(values);
        const ranking<T> right = tournament<START + N / 2, N - N / 2, T>::of(values);
        const bool right_wins = right.first > left.first;
        ranking<T> winner = right_wins ? right : left;
        const T loser = right_wins ? left.first : right.first;
        const bool winner_was_alone = (right_wins ? N - N / 2 : N / 2) == 1;
        if (winner_was_alone || loser > winner.second) {
            winner.second = loser;
        }
        return winner;
    }
};

template <int START, class T> struct tournament<START, 1, T> {
    static ranking<T> of(const T *values) {
        #pragma HLS INLINE
        const ranking<T> alone = {values[START], values[START], START};
        return alone;
    }
};

template <int N, class value_T, class result_T>
void largest(const value_T values[N], result_T result[1]) {
    #pragma HLS PIPELINE
    result[0] = tournament<0, N, value_T>::of(values).first;
}

template <int N, class value_T, class offset_T, class result_T>
void first_largest(const value_T values[N], const offset_T offsets[N], result_T result[1]) {
    #pragma HLS PIPELINE
    typedef decltype(values[0] + offsets[0]) merit_T;
    merit_T merits[N];
    #pragma HLS ARRAY_PARTITION variable=merits complete
    DEMUR_UNROLL
    for (int i = 0; i < N; i++) {
        merits[i] = values[i] + offsets[i];
    }
    result[0] = tournament<0, N, merit_T>::of(merits).index;
}

// Each logit minus the top one, then the runner-up's margin, none below the floor.
template <int N, class logit_T, class floor_T, class result_T>
void margins(const logit_T logits[N], const floor_T floor[1], result_T result[N + 1]) {
    #pragma HLS PIPELINE
    const ranking<logit_T> top = tournament<0, N, logit_T>::of(logits);
    DEMUR_UNROLL
    for (int i = 0; i <= N; i++) {
        const logit_T logit = i < N ? logits[i] : top.second;
        const auto margin = logit - top.first;
        if (margin < floor[0]) {
            result[i] = floor[0];
        } else {
            result[i] = margin;
        }
    }
}

// offset + slope * min(margin, runner-up's margin) for each class. One offset may serve them all.
template <int OFFSETS, int MARGINS, class offset_T, class margin_T, class slope_T, class result_T>
void anchor(const offset_T offsets[OFFSETS], const margin_T margins[MARGINS], const slope_T slope[1],
            result_T result[MARGINS - 1]) {
    #pragma HLS PIPELINE
    DEMUR_UNROLL
    for (int i = 0; i < MARGINS - 1; i++) {
        const margin_T margin = margins[i] < margins[MARGINS - 1] ? margins[i] : margins[MARGINS - 1];
        result[i] = offsets[OFFSETS == 1 ? 0 : i] + slope[0] * margin;
    }
}

template <int, int, int, class score_T, class flag_T, class threshold_T, class result_T>
void abstains(const score_T score[1], const flag_T out_of_range[1], const flag_T stray[1],
              const threshold_T threshold[1], result_T result[1]) {
    #pragma HLS PIPELINE
    result[0] = score[0] > threshold[0] || out_of_range[0] != 0 || stray[0] != 0;
}

} // namespace demur

#endif
