# In your project: add_subdirectory(this folder), then target_link_libraries(yours demur::{{ name }})
cmake_minimum_required(VERSION 3.13)
project({{ name }} C)

add_library({{ name }}_library STATIC {{ name }}.c)
add_library(demur::{{ name }} ALIAS {{ name }}_library)
target_include_directories({{ name }}_library PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_features({{ name }}_library PUBLIC c_std_99)
{% if not integer or not task.has_label %}
if(NOT MSVC)
    target_link_libraries({{ name }}_library PUBLIC m)
endif()
{% endif %}

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    foreach(program example selftest)
        add_executable(${program} examples/${program}.c)
        target_link_libraries(${program} demur::{{ name }})
    endforeach()
    enable_testing()
    add_test(NAME selftest COMMAND selftest)
endif()
