// The layers that hls4ml lacks. Template numbers are the widths of the sources.
// Arithmetic on ap_fixed is exact: only the assignment to a result can round or saturate.
#ifndef DEMUR_KERNELS_H_
#define DEMUR_KERNELS_H_

namespace demur {

template <int N, class value_T, class result_T>
void copy(const value_T values[N], result_T result[N]) {
    #pragma HLS INLINE
    for (int i = 0; i < N; i++) {
        #pragma HLS UNROLL
        result[i] = values[i];
    }
}

template <int N, class value_T, class low_T, class high_T, class result_T>
void clamp(const value_T values[N], const low_T low[N], const high_T high[N], result_T result[N]) {
    #pragma HLS INLINE
    for (int i = 0; i < N; i++) {
        #pragma HLS UNROLL
        if (values[i] < low[i]) {
            result[i] = low[i];
        } else if (values[i] > high[i]) {
            result[i] = high[i];
        } else {
            result[i] = values[i];
        }
    }
}

template <int N, int M, class left_T, class right_T, class result_T>
void differs(const left_T left[N], const right_T right[M], result_T result[1]) {
    #pragma HLS INLINE
    bool any = false;
    for (int i = 0; i < N; i++) {
        #pragma HLS UNROLL
        any |= left[i] != right[i];
    }
    result[0] = any;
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
    #pragma HLS INLINE
    result[0] = tournament<0, N, value_T>::of(values).first;
}

template <int N, class value_T, class result_T>
void first_largest(const value_T values[N], result_T result[1]) {
    #pragma HLS INLINE
    result[0] = tournament<0, N, value_T>::of(values).index;
}

// Each logit minus the top one, then the runner-up's gap, none below the floor.
template <int N, class logit_T, class floor_T, class result_T>
void gaps(const logit_T logits[N], const floor_T floor[1], result_T result[N + 1]) {
    #pragma HLS INLINE
    const ranking<logit_T> top = tournament<0, N, logit_T>::of(logits);
    for (int i = 0; i <= N; i++) {
        #pragma HLS UNROLL
        const logit_T logit = i < N ? logits[i] : top.second;
        const auto gap = logit - top.first;
        if (gap < floor[0]) {
            result[i] = floor[0];
        } else {
            result[i] = gap;
        }
    }
}

// offset + slope * min(gap, runner-up's gap) for each class. One offset may serve them all.
template <int OFFSETS, int GAPS, class offset_T, class gap_T, class slope_T, class result_T>
void anchor(const offset_T offsets[OFFSETS], const gap_T gaps[GAPS], const slope_T slope[1],
            result_T result[GAPS - 1]) {
    #pragma HLS INLINE
    for (int i = 0; i < GAPS - 1; i++) {
        #pragma HLS UNROLL
        const gap_T gap = gaps[i] < gaps[GAPS - 1] ? gaps[i] : gaps[GAPS - 1];
        result[i] = offsets[OFFSETS == 1 ? 0 : i] + slope[0] * gap;
    }
}

template <int, int, int, class doubt_T, class flag_T, class threshold_T, class result_T>
void abstains(const doubt_T doubt[1], const flag_T out_of_range[1], const flag_T stray[1],
              const threshold_T threshold[1], result_T result[1]) {
    #pragma HLS INLINE
    result[0] = doubt[0] > threshold[0] || out_of_range[0] != 0 || stray[0] != 0;
}

} // namespace demur

#endif
