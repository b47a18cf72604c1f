<mujoco model="MuJoCo Model">
  <compiler angle="radian"/>

  <option timestep="0.005" integrator="implicitfast"/>

  <size nkey="1"/>

  <worldbody>
    <body name="rod">
      <inertial pos="-5.56217e-06 1.6786e-11 -0.209843" quat="0.500002 -0.500002 0.499998 0.499998" mass="1.16409" diaginertia="0.00116409 0.0115281 0.0119948"/>
      <joint name="pivot" solreffriction="0.01" solimpfriction="0.999 0.999" armature="0.00241426" damping="0.0188842" frictionloss="0.0748893" axis="0 1 0" actuatorfrclimited="false"/>
    </body>
  </worldbody>

  <actuator>
    <general name="pivot" joint="pivot" nsample="6" interp="linear" delay="0.0166211" ctrlrange="-3 3" ctrllimited="true" dyntype="filter" dynprm="0.00584615" actearly="true" biastype="affine" gainprm="0.9397"/>
  </actuator>

  <keyframe>
    <key name="home"/>
  </keyframe>
</mujoco>
