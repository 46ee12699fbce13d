/* Answers one synthetic row. Build and run it with: make example && ./example */

#include <math.h>
#include <stdio.h>

#include "../{{ header }}"

int main(void)
{
{% include "example_row.c" %}

{% include "example_print.c" %}
    return 0;
}
